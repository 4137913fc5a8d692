select * rename (batch as batch_id, reference as reference_id, began as began_at)
from {{ read_source('drift', {
    'batch': 'varchar', 'site': 'varchar', 'kind': 'varchar', 'scanner': 'varchar', 'began': 'timestamptz',
    'scans': 'integer', 'role': 'varchar', 'reference': 'varchar', 'measure': 'varchar',
    'quartiles': ['double'], 'reference_quartiles': ['double'],
    'distance': 'double', 'distance_limit': 'double', 'drifted': 'boolean'
}) }}
