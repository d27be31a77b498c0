def get_effective_user_id() -> str:
    return "default"
