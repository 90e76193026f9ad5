"""The checks. Importing a module registers its checks."""

from goldline.gold.checks import bare, cuts, fanout, groups, joins, literals, logic, numbers, order, plain

__all__ = ["bare", "cuts", "fanout", "groups", "joins", "literals", "logic", "numbers", "order", "plain"]
