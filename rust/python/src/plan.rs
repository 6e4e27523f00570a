//! Divides the shards of a `Table` among workers.

use std::num::NonZeroUsize;

use pyo3::exceptions::{PyIndexError, PyKeyError, PyOverflowError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use shardflow_table::plan::{RecordRange, Strategy};

use crate::table::Table;

#[derive(FromPyObject)]
struct ShardRange {
    shard: usize,
    start: u64,
    end: u64,
}

#[derive(FromPyObject)]
pub struct PlanRequest<'py> {
    strategy: PyBackedStr,
    seed: Bound<'py, PyAny>,
    worker_count: NonZeroUsize,
    worker_id: Option<usize>,
    left_out: Vec<usize>,
    ranges: Vec<ShardRange>,
    total_rows: u64,
}

#[pyclass(frozen, get_all, module = "shardflow_native")]
pub struct WorkerShare {
    shards: Vec<usize>,
    starts: Vec<u64>,
    ends: Vec<u64>,
    repeats: usize,
}

#[pyclass(frozen, get_all, module = "shardflow_native")]
pub struct TablePlan {
    shares: Vec<Py<WorkerShare>>,
    loads: Vec<u128>,
    cut_shards: usize,
}

#[pyfunction]
pub fn plan_table(py: Python<'_>, table: &Table, request: PlanRequest) -> PyResult<TablePlan> {
    let PlanRequest { strategy, seed, worker_count, worker_id, left_out, ranges, total_rows } =
        request;
    let table = &table.inner;
    if left_out.iter().any(|shard| *shard >= table.len())
        || ranges.iter().any(|range| range.shard >= table.len() || range.start > range.end)
    {
        return Err(PyIndexError::new_err("no such row"));
    }
    let ranges: Vec<_> = ranges
        .into_iter()
        .map(|ShardRange { shard, start, end }| RecordRange { record: shard, start, end })
        .collect();
    let generator_state;
    let strategy = match &*strategy {
        "shuffle" => {
            generator_state = seed.extract()?;
            Strategy::Shuffle(&generator_state)
        }
        "bytes" => Strategy::Bytes(seed.extract()?),
        "rows" => Strategy::Rows(seed.extract()?),
        "exact" => Strategy::Exact(seed.extract()?, total_rows),
        unknown => return Err(PyKeyError::new_err(unknown.to_owned())),
    };
    let is_exact = matches!(strategy, Strategy::Exact(..));

    let planned = py.detach(|| {
        let all = table.plan(strategy, worker_count.get(), &left_out, &ranges)?;
        let wanted = all.iter().zip(0..).filter(|(_, n)| worker_id.is_none_or(|id| id == *n));
        let shares = wanted.map(|(share, _)| {
            let ranges = share.ranges.iter().filter(|_| is_exact);
            let (starts, ends) = ranges.map(|piece| (piece.start, piece.end)).unzip();
            let shards = share.ranges.iter().map(|piece| piece.record).collect();
            WorkerShare { shards, starts, ends, repeats: share.repeats }
        });
        let loads = all.iter().map(|share| share.load()).collect();
        let cut_shards = if is_exact { table.count_split(&all) } else { 0 };
        Some((shares.collect::<Vec<_>>(), loads, cut_shards))
    });
    let (shares, loads, cut_shards) =
        planned.ok_or_else(|| PyOverflowError::new_err("too many rows or bytes to balance"))?;
    let shares = shares.into_iter().map(|share| Py::new(py, share)).collect::<PyResult<_>>()?;
    Ok(TablePlan { shares, loads, cut_shards })
}
