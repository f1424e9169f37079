"""Errors that are meant for the user: a stable code, and a message that says what to do."""


class TepidError(Exception):
    def __init__(self, code: str, message: str) -> None:
        # Both go to `Exception`, so that the error survives the trip out of a process pool.
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


class InputError(TepidError):
    """The input, an option or a recipe is at fault, so trying again cannot help."""


class LimitError(InputError):
    """The input is past a stated limit."""


class NotFoundError(InputError):
    """No model or job has that name."""
