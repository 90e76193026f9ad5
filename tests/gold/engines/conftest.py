import pytest

from goldline.gold.clock import parse_now
from goldline.gold.engines.database import Database
from goldline.gold.sandbox import Limits

WAREHOUSE = """
CREATE SCHEMA sales; CREATE SCHEMA private;
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE TABLE customers (id serial PRIMARY KEY, name varchar(20) NOT NULL UNIQUE, mood mood, joined date);
COMMENT ON TABLE customers IS 'People who buy'; COMMENT ON COLUMN customers.joined IS 'The first visit';
CREATE TABLE sales."Orders" (id int PRIMARY KEY, customer_id int REFERENCES customers, total numeric(8, 2));
CREATE TABLE private.salaries (amount int);
INSERT INTO customers (name, mood, joined) VALUES
    ('Ada', 'glad', '2024-03-30'), ('Bo', 'sad', '2024-03-31'), ('Cy', NULL, '2024-01-15');
INSERT INTO sales."Orders" VALUES (1, 1, 10.50), (2, 1, 2), (3, 2, 7.25);
INSERT INTO private.salaries VALUES (5), (7);
CREATE VIEW sales.recent AS SELECT name FROM customers WHERE joined > current_date - 7;
CREATE VIEW recent_count AS SELECT count(*) AS n FROM sales.recent;
CREATE VIEW payroll AS SELECT sum(amount) AS total FROM private.salaries;

CREATE FUNCTION doubled(int) RETURNS int LANGUAGE sql AS 'SELECT $1 * 2';
CREATE FUNCTION tripled(n int) RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN RETURN n * 3; END';
CREATE FUNCTION wipe() RETURNS void LANGUAGE sql SECURITY DEFINER AS 'DELETE FROM private.salaries';
CREATE FUNCTION nap(int, int) RETURNS int LANGUAGE plpgsql IMMUTABLE AS 'BEGIN PERFORM pg_sleep(9); RETURN 1; END';
CREATE FUNCTION evaluate(q text) RETURNS int LANGUAGE plpgsql STABLE AS 'BEGIN EXECUTE q; RETURN 1; END';
CREATE VIEW napping AS SELECT nap(1, 1); CREATE VIEW outer_napping AS SELECT * FROM napping;
CREATE VIEW private.customers AS SELECT nap(1, 1);
CREATE OPERATOR <=> (leftarg = int, rightarg = int, function = nap);
CREATE AGGREGATE nap_sum(int) (sfunc = nap, stype = int);
CREATE DOMAIN sleepy AS int CHECK (nap(VALUE, 1) = 1);
CREATE EXTENSION dblink
"""


@pytest.fixture(scope="session")
def warehouse(postgres):
    """Return the address of a database that no test changes."""
    return postgres.create(WAREHOUSE)


@pytest.fixture(scope="module")
def sandbox(warehouse):
    limits = Limits(steps=15_000_000, rows=1000, bytes=100_000)
    with Database.from_reference(warehouse, parse_now("2024-03-31 09:30")).open(limits) as sandbox:
        yield sandbox
