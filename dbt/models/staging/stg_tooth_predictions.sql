select * rename (scan as scan_id, key as result_key)
from {{ read_source('tooth_predictions', {
    'scan': 'varchar', 'key': 'varchar', 'code_version': 'varchar', 'computed_at': 'timestamptz',
    'kind': 'varchar', 'view': 'varchar', 'notes': ['varchar'],
    'teeth': [{
        'label': 'integer', 'predicted_label': 'integer',
        'fdi': 'integer', 'type': 'varchar', 'confidence': 'double', 'box': ['integer'],
        'centroid_mm': ['double'], 'volume_mm3': 'double', 'length_mm': 'double', 'metal': 'boolean'
    }]
}) }}
