from pathlib import Path
from types import SimpleNamespace

from ..config import current


def ensure_skill_projections(user: str) -> SimpleNamespace:
    return SimpleNamespace(
        public=Path(current.home, "skills_view/public"),
        custom=Path(current.home, "users", user, "skills_view/custom"),
    )
