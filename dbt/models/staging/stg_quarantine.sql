select * rename (id as quarantine_id, patient as patient_id, "at" as quarantined_at)
from {{ read_source('quarantine', {
    'id': 'varchar', 'patient': 'varchar', 'cohort': 'varchar', 'site': 'varchar', 'subject': 'varchar',
    'step': 'varchar', 'reason': 'varchar', 'remedy': 'varchar', 'at': 'timestamptz'
}) }}
