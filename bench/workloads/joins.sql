-- Work for sqlite: a million rows, indexed, grouped, joined and ranked.
CREATE TABLE t AS
    WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c WHERE x < 1100000)
    SELECT x id, (x * 7919) % 100003 k, printf('name%d', (x * 31) % 50021) s FROM c;
CREATE INDEX i ON t(k);
SELECT count(*), sum(n) FROM (SELECT s, count(DISTINCT k) n FROM t GROUP BY s);
SELECT count(*) FROM t a JOIN t b ON a.k = b.k WHERE a.id < 100000 AND b.s LIKE '%12%';
SELECT max(r) FROM (SELECT rank() OVER (PARTITION BY k % 100 ORDER BY s) r FROM t);
