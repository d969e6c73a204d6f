-- Templates for the views under the public ones. `files` has every row on disk, `stored` those that count.

-- name: files
-- The first branch supplies the columns that are newer than every file.
CREATE VIEW files.{table} AS
SELECT {nulls} WHERE false
UNION ALL BY NAME
FROM read_parquet({files}, union_by_name = true, can_have_nan = true, hive_partitioning = false);

-- name: no_files
CREATE VIEW files.{table} AS SELECT {nulls} WHERE false;

-- name: stored
CREATE VIEW stored.{table} AS
SELECT * EXCLUDE (level)
FROM files.{table}
SEMI JOIN (SELECT case_id, max(level) AS level FROM files.commits GROUP BY case_id) USING (case_id, level);

-- name: stamp
CREATE VIEW stored.stamp AS SELECT {stamp} AS stamp;

-- name: merge
COPY (
    SELECT * REPLACE ({level}::BIGINT AS level)
    FROM read_parquet({files}, union_by_name = true, can_have_nan = true, hive_partitioning = false)
    ORDER BY {order}
) TO {path} (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {rows});
