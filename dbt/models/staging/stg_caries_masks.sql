select * rename (scan as scan_id, key as result_key)
from {{ read_source('caries_masks', {
    'scan': 'varchar', 'key': 'varchar', 'code_version': 'varchar', 'computed_at': 'timestamptz',
    'notes': ['varchar'],
    'lesions': [{
        'fdi': 'integer', 'tooth_label': 'integer', 'box': ['integer'], 'area_px': 'integer',
        'area_mm2': 'double', 'tooth_share': 'double', 'confidence': 'double'
    }]
}) }}
