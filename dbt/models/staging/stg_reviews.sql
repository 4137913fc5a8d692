select * rename (scan as scan_id, "at" as reviewed_at, "current" as is_current)
from {{ read_source('reviews', {
    'scan': 'varchar', 'verdict': 'varchar', 'note': 'varchar', 'reviewer': 'varchar', 'at': 'timestamptz',
    'current': 'boolean', 'weights': 'map(varchar, varchar)', 'corrections': 'integer', 'label_kinds': ['varchar']
}) }}
