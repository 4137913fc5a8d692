"""The Patients page: a paginated search by pseudonym or scan hash."""

from collections.abc import Mapping
from typing import Any

from dentpipe.dashboard.marts import Marts

PAGE_SIZE = 50


def build_context(marts: Marts, query_params: Mapping[str, str]) -> dict[str, Any]:
    search_text, page_param = query_params.get("search", "").strip().lower(), query_params.get("page", "")
    page_number = max(int(page_param), 1) if page_param.isdecimal() and len(page_param) < 9 else 1
    patients = marts.fetch_rows(
        f"""select
            patient_id,
            list(distinct cohort order by cohort) as cohorts,
            count(*) filter (kind = 'cbct') as cbct,
            count(*) filter (kind = 'xray') as xray,
            sum(lesions) as lesions,
            list(distinct state) filter (state != 'done') as states,
            bool_or(scan_id in (select scan_id from findings where failed and not reviewed)) as failing,
            list(distinct review) filter (review is not null) as reviews,
            max(arrived_at) as arrived_at,
            count(*) over () as patient_count
        from scans where contains(patient_id, $1) or starts_with(scan_id, $1)
        group by patient_id order by max(arrived_at) desc, patient_id limit {PAGE_SIZE} offset $2""",
        search_text,
        PAGE_SIZE * (page_number - 1),
    )
    patient_count = patients[0]["patient_count"] if patients else 0
    pagination = {"page_number": page_number, "has_next_page": PAGE_SIZE * page_number < patient_count}
    return {"patients": patients, "search": search_text, "patient_count": patient_count} | pagination
