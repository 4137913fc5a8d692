select * rename (scan as scan_id, key as result_key)
from {{ read_source('scores', {
    'scan': 'varchar', 'key': 'varchar', 'code_version': 'varchar', 'computed_at': 'timestamptz',
    'scores': [{'model': 'varchar', 'metric': 'varchar', 'value': 'double', 'fdi': 'integer'}],
    'matches': [{
        'model': 'varchar', 'confidence': 'double', 'real': 'boolean', 'predicted': 'integer', 'truth': 'integer'
    }]
}) }}
