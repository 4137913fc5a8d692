"""The status of each partition of an asset check, in linear time. Dagster's implementation is quadratic."""

from collections.abc import Sequence
from typing import Any

import dagster as dg
import sqlalchemy
from dagster._core.asset_graph_view.serializable_entity_subset import SerializableEntitySubset
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionResolvedStatus
from dagster._core.storage.asset_check_state import AssetCheckState
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable


class LinearCheckState(SqlEventLogStorage):
    def get_asset_check_state(self, keys: Sequence[tuple[dg.AssetCheckKey, Any]]) -> dict[Any, Any]:
        states_by_key = {key: self._query_state(key, partitions) for key, partitions in keys if partitions}
        return states_by_key | dict(super().get_asset_check_state([pair for pair in keys if not pair[1]]))

    def _query_state(self, key: dg.AssetCheckKey, partitions: dg.PartitionsDefinition) -> AssetCheckState:
        columns = AssetCheckExecutionsTable.c
        query = sqlalchemy.select(columns.partition, columns.execution_status).where(
            columns.asset_key == key.asset_key.to_string(),
            columns.check_name == key.name,
            columns.execution_status != "PLANNED",
        )
        with self.index_connection() as connection:
            rows = connection.execute(query.order_by(columns.id))
            latest_statuses = {row.partition: row.execution_status for row in rows}
        subsets = {}
        for status in AssetCheckExecutionResolvedStatus:
            names = [partition for partition, value in latest_statuses.items() if value == status.value]
            subsets[status] = SerializableEntitySubset(key, partitions.subset_with_partition_keys(names))
        return AssetCheckState(latest_storage_id=0, subsets=subsets, in_progress_runs={})
