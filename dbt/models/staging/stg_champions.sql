select * rename (name as model, version as model_version, weights as weights_hash)
from {{ read_source('champions', {
    'name': 'varchar', 'version': 'integer', 'weights': 'varchar',
    'training_scans': 'bigint', 'seen_patients': ['varchar']
}) }}
