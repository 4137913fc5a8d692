select * rename (scan as scan_id, version as model_version)
from {{ read_source('other_scores', {
    'scan': 'varchar', 'version': 'integer', 'seen': 'boolean',
    'scores': [{'model': 'varchar', 'metric': 'varchar', 'value': 'double', 'fdi': 'integer'}],
    'matches': [{
        'model': 'varchar', 'confidence': 'double', 'real': 'boolean', 'predicted': 'integer', 'truth': 'integer'
    }]
}) }}
