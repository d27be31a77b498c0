class SandboxProvider:
    pass
