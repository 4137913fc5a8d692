select
    content_hash as scan_id,
    patient as patient_id,
    * exclude (content_hash, patient) rename (spacing as spacing_mm, labels as label_kinds)
from {{ read_source('scans', {
    'content_hash': 'varchar', 'patient': 'varchar', 'cohort': 'varchar', 'site': 'varchar',
    'kind': 'varchar', 'format': 'varchar', 'scanner': 'varchar', 'month': 'varchar', 'split': 'varchar',
    'shape': ['integer'], 'spacing': ['double'], 'arrived_at': 'timestamptz',
    'state': 'varchar', 'error': 'varchar', 'labels': ['varchar']
}) }}
