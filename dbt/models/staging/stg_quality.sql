select * rename (scan as scan_id, key as result_key, batch as batch_id)
from {{ read_source('quality', {
    'scan': 'varchar', 'key': 'varchar', 'batch': 'varchar',
    'measures': {
        'sharpness': 'double', 'noise': 'double', 'contrast': 'double', 'tooth_range': 'double',
        'tooth_grey': 'double', 'soft_grey': 'double', 'spacing_mm': 'double',
        'teeth': 'integer', 'confidence': 'double', 'lesions_per_tooth': 'double'
    },
    'findings': [{
        'check': 'varchar', 'rule': 'varchar', 'message': 'varchar', 'teeth': ['integer'],
        'failed': 'boolean', 'reviewed': 'boolean'
    }]
}) }}
