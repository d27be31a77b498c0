from pathlib import Path

from . import current


class Paths:
    def sandbox_user_data_dir(self, thread_id: str, *, user_id: str) -> Path:
        return Path(current.home, "users", user_id, "threads", thread_id, "user-data")

    def acp_workspace_dir(self, thread_id: str, *, user_id: str) -> Path:
        data = self.sandbox_user_data_dir(thread_id, user_id=user_id)
        return data.with_name("acp-workspace")

    def ensure_thread_dirs(self, thread_id: str, *, user_id: str) -> None:
        data = self.sandbox_user_data_dir(thread_id, user_id=user_id)
        for name in "workspace", "uploads", "outputs":
            (data / name).mkdir(parents=True, exist_ok=True)
            (data / name).chmod(0o777)
        self.acp_workspace_dir(thread_id, user_id=user_id).mkdir(exist_ok=True)


def get_paths() -> Paths:
    return Paths()
