class Sandbox:
    def __init__(self, id: str) -> None:
        self.id = id
