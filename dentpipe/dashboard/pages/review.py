"""The review queue: failed checks first, then by descending `doubt`."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import count, islice
from operator import countOf
from typing import Any

from dentpipe.dashboard.marts import Marts, Row
from dentpipe.storage.reviews import Verdict, read_review
from dentpipe.storage.scans import get_scan

PAGE_SIZE, MAX_RECENT_REVIEWS = 50, 20


def build_context(marts: Marts, _: Mapping[str, str]) -> dict[str, Any]:
    new_reviews: list[Row] = []
    queue = list(islice(iter_queue(marts, new_reviews), PAGE_SIZE))
    totals = marts.fetch_row("""
        select count(*) filter (len(failures) > 0) as failed, count(*) filter (len(failures) = 0) as others
        from review_queue
    """)
    for row in new_reviews:
        totals["failed" if row["failures"] else "others"] -= 1
    stored_verdicts = marts.fetch_rows("select scan_id, verdict from reviews")
    verdicts = {row["scan_id"]: row["verdict"] for row in stored_verdicts + new_reviews}
    totals |= {verdict.value: countOf(verdicts.values(), verdict) for verdict in Verdict}
    stored_reviews = marts.fetch_rows(f"from reviews order by reviewed_at desc limit {MAX_RECENT_REVIEWS}")
    reviews = {row["scan_id"]: row for row in stored_reviews + new_reviews}
    recent_reviews = sorted(reviews.values(), key=lambda row: row["reviewed_at"], reverse=True)
    return {"queue": queue, "totals": totals, "recent_reviews": recent_reviews[:MAX_RECENT_REVIEWS]}


def iter_queue(marts: Marts, new_reviews: list[Row]) -> Iterator[Row]:
    """Yield the current queue. Scans reviewed since the warehouse was built are appended to `new_reviews`."""
    for offset in count(step=2 * PAGE_SIZE):
        rows = marts.fetch_rows(f"""
            select review_queue.*, scans.kind, scans.teeth, measures.confidence, reviews.reviewed_at
            from review_queue join scans using (scan_id) join measures using (scan_id)
            left join reviews using (scan_id)
            order by len(failures) > 0 desc, doubt desc, scan_id limit {2 * PAGE_SIZE} offset {offset}
        """)
        if not rows:
            return
        for row in rows:
            scan = get_scan(marts.home, row["patient_id"], row["scan_id"])
            review = read_review(scan) if scan else None
            if review and (reviewed_at := datetime.fromisoformat(review.created_at)) != row["reviewed_at"]:
                new_reviews.append(row | review.to_dict() | {"reviewed_at": reviewed_at})
            elif scan:
                yield row
