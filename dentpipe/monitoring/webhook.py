"""Delivery of each new problem, once, to DENTPIPE_WEBHOOK_URL."""

import os
import time
from collections import Counter
from html import escape

from dentpipe.formatting import pluralize
from dentpipe.monitoring.problems import Problem
from dentpipe.storage.files import read_json, write_json
from dentpipe.storage.home import Home
from dentpipe.urls import get_service_url

URL_VARIABLE = "DENTPIPE_WEBHOOK_URL"
TIMEOUT_SECONDS = 10
RETRY_DELAY_SECONDS = 600
MAX_LINES, MAX_LIST_LENGTH = 10, 100


def send_new_problems(home: Home, topic: str, problems: list[Problem]) -> str | None:
    """Post the `problems` that have not been sent under `topic`. Return an error message or None."""
    sent_ids = set(_read_delivery_state(home, topic).get("sent", []))
    unsent_problems = [problem for problem in problems if problem.id not in sent_ids]
    url = os.environ.get(URL_VARIABLE)
    error = _post_problems(url, unsent_problems) if url and unsent_problems else None
    delivered_ids = [problem.id for problem in problems if problem.id in sent_ids or (url and not error)]
    state = {"sent": delivered_ids, "retry_at": time.time() + RETRY_DELAY_SECONDS if error else 0}
    write_json(home.get_webhook_state_path(topic), state)
    return error


def is_delivery_pending(home: Home, topic: str, problems: list[Problem]) -> bool:
    state = _read_delivery_state(home, topic)
    unsent_ids = {problem.id for problem in problems} - set(state.get("sent", []))
    return bool(os.environ.get(URL_VARIABLE) and unsent_ids) and time.time() >= state.get("retry_at", 0)


def _post_problems(url: str, problems: list[Problem]) -> str | None:
    """`url` often contains a secret, so the error message omits it."""
    import requests

    payload = _build_payload(problems)
    try:
        response = requests.post(url, json=payload, timeout=TIMEOUT_SECONDS, allow_redirects=False)
    except (requests.RequestException, ValueError) as error:
        return f"The webhook in {URL_VARIABLE} could not be reached ({type(error).__name__})."
    status_code = response.status_code
    return None if status_code < 300 else f"The webhook in {URL_VARIABLE} returned HTTP {status_code}."


def _build_payload(problems: list[Problem]) -> dict[str, object]:
    lines = [f"dentpipe has {pluralize(len(problems), 'new problem')}: {get_service_url('dashboard')}"]
    lines += ["{check} in {where}: {message}".format(**vars(problem)) for problem in problems[:MAX_LINES]]
    entries = [
        {
            "check": problem.check,
            "where": problem.where,
            "message": problem.message,
            "patients": problem.patients[:MAX_LIST_LENGTH],
            "url": get_service_url("dashboard") + problem.page,
        }
        for problem in problems[:MAX_LIST_LENGTH]
    ]
    text = escape("\n".join(lines), quote=False)  # Chat services parse <...> as links and mentions.
    return {"text": text, "counts": Counter(problem.check for problem in problems), "problems": entries}


def _read_delivery_state(home: Home, topic: str) -> dict:
    return read_json(home.get_webhook_state_path(topic)) or {}
