"""Extracting the SQL query from a model's reply."""

import pytest

from goldline.gold.extraction import extract_sql


@pytest.mark.parametrize(
    "reply",
    [
        "SELECT a FROM t",
        "  SELECT a\nFROM t; SELECT b FROM u",
        "```sql\nSELECT a FROM t;\n```",
        "Here it is:\n```\n-- the column\nSELECT a FROM t\n```\nIt returns:\n```\n1\n```",
        "```sql\nSELECT b FROM t\n```\nNo, rather:\n```SQL\nSELECT a FROM t\n```",
        "```SELECT a FROM t```",
        "```sql\nSELECT a FROM t",
        "<think>Try ```sql\nSELECT b FROM t\n```</think>\nSELECT a FROM t",
        "Select the right table first.</think><answer>SELECT a FROM t</answer>",
        "The query is SELECT a FROM t; it lists them.",
        "With this schema, use: `SELECT a FROM t` to list them.",
        "SELECT a FROM t\n\nThis query lists them.",
        "SELECT a FROM t\nExplanation: it's short.\n\n**Note**: more",
        "Select the names with this query:\n\nSELECT a FROM t;",
    ],
)
def test_the_query_is_extracted_from_tags_fences_and_prose(reply):
    assert extract_sql(reply) == "SELECT a FROM t"


def test_extraction_keeps_the_query_intact_and_ignores_unfinished_reasoning():
    sql = "WITH x AS (SELECT '<think>; ```  </think>' AS a) SELECT a FROM x"
    assert extract_sql(sql) == sql
    assert extract_sql("```sql\nSELECT a\n\nFrom t\n```") == "SELECT a From t"
    assert extract_sql("SELECT a FROM t\nWHERE a IN (SELECT 1") == "SELECT a FROM t WHERE a IN (SELECT 1"
    assert extract_sql("<think>Perhaps SELECT a FROM t") == ""
