-- The query that a summary offers next. Each is printed on one line, inside double quotes.

-- name: failures
SELECT model, target, kind, stage, layer, triage FROM findings WHERE run_id = $run_id AND severity = 'failure';

-- name: drift
SELECT model, target, layer, delta_db, cause FROM drift WHERE run_id = $run_id ORDER BY delta_db;

-- name: layers
SELECT model, target, layer, op, float_sqnr_db FROM layers WHERE run_id = $run_id ORDER BY float_sqnr_db LIMIT 10;

-- name: cases
SELECT model, target, status, float_sqnr_db, pte_bytes FROM cases WHERE run_id = $run_id;
