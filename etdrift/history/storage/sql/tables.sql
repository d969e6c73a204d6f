-- Templates for the views under the public ones. `files` has every row on disk, `stored` those that count.

-- name: files
-- The first branch supplies the columns that are newer than every file.
CREATE VIEW files.{table} AS
SELECT {nulls} WHERE false
UNION ALL BY NAME
FROM read_parquet({files}, union_by_name = true, can_have_nan = true, hive_partitioning = false)
WHERE {guard};

-- name: no_files
CREATE VIEW files.{table} AS SELECT {nulls} WHERE false;

-- name: stored
CREATE VIEW stored.{table} AS
SELECT * EXCLUDE (level)
FROM files.{table}
SEMI JOIN (SELECT case_id, max(level) AS level FROM files.commits GROUP BY case_id) USING (case_id, level);

-- name: root
-- A client that opens history.duckdb spills beside it. No other constant tells a view where its file is.
(CASE WHEN ends_with(current_setting('temp_directory'), '/history.duckdb.tmp')
    THEN current_setting('temp_directory')[:-length('history.duckdb.tmp') - 1] ELSE {written_in} END)

-- name: guard
-- A file that is attached cannot tell where it is. Its copies share its schema {marker}, and must not read
-- the files of another folder. etdrift has compared the stamp, and skips a check that slows each query.
CREATE SCHEMA {marker};
CREATE VIEW stored.in_place AS
FROM query(CASE WHEN getvariable('stamp_checked') THEN 'SELECT true AS ok' ELSE {check} END);

-- name: check
SELECT CASE WHEN bool_and(path = {root} || 'history.duckdb') THEN true ELSE error(
    'this history.duckdb would read the store in ' || {root} || ', which is not where it lies. Open it by ' ||
    'itself in its own store; or run any etdrift command on that store, and ATTACH it by its full path in a ' ||
    'session that has opened no other store'
) END AS ok
FROM duckdb_databases() SEMI JOIN (FROM duckdb_schemas() WHERE schema_name = '{marker}') USING (database_oid)

-- name: objects
SELECT table_name FROM duckdb_tables() WHERE database_name = current_database()
UNION SELECT view_name FROM duckdb_views() WHERE database_name = current_database()
    AND schema_name NOT IN ('files', 'stored')
UNION SELECT function_name FROM duckdb_functions() WHERE database_name = current_database();

-- name: stamp
CREATE VIEW stored.stamp AS SELECT {stamp} AS stamp;

-- name: merge
COPY (
    SELECT * REPLACE ({level}::BIGINT AS level)
    FROM read_parquet({files}, union_by_name = true, can_have_nan = true, hive_partitioning = false)
    ORDER BY {order}
) TO {path} (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {rows});
