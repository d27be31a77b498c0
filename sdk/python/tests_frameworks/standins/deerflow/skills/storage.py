def get_or_new_user_skill_storage(user_id: str, *, app_config: object) -> str:
    return user_id
