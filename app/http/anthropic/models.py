"""`/v1/models`, as Anthropic's clients read it."""

from datetime import UTC, datetime

from castwell.app.api.replies import Json


def anthropic_models(names: list[str], created: int, max_model_len: int | None) -> Json:
    """They all come on one page."""
    shared = {
        "type": "model",
        "created_at": datetime.fromtimestamp(created, UTC),
        "lifecycle": "active",
        "max_input_tokens": max_model_len,
        "max_tokens": max_model_len,
    }
    models = [{"id": name, "display_name": name, **shared} for name in names]
    return {"data": models, "has_more": False, "first_id": names[0], "last_id": names[-1]}
