select * rename ("at" as changed_at, "by" as changed_by, evaluation as evaluation_id)
from {{ read_source('promotions', {
    'model': 'varchar', 'number': 'integer', 'at': 'timestamptz', 'action': 'varchar',
    'from_version': 'integer', 'to_version': 'integer', 'by': 'varchar', 'reason': 'varchar',
    'evaluation': 'varchar', 'evidence': 'varchar'
}) }}
