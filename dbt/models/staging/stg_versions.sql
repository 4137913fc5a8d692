select * rename (version as model_version, parent as parent_version, weights as weights_hash)
from {{ read_source('versions', {
    'model': 'varchar', 'version': 'integer', 'role': 'varchar', 'origin': 'varchar', 'parent': 'integer',
    'weights': 'varchar', 'registered_at': 'timestamptz', 'mlflow_run': 'varchar'
}) }}
