"""Stop sequences in text that arrives in pieces."""


class StopFilter:
    """Passes text on up to the first stop sequence, holding back what may be the start of one."""

    def __init__(self, stops: tuple[str, ...]) -> None:
        self._stops = stops
        self.held = ""
        self.stopped = False

    def feed(self, text: str) -> str:
        """The text that is now certain to come before any stop."""
        text = self.held + text
        if found := [at for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.held, self.stopped = "", True
            return text[: min(found)]
        begun = (
            at for at in range(len(text)) if any(stop.startswith(text[at:]) for stop in self._stops)
        )
        certain = next(begun, len(text))
        self.held = text[certain:]
        return text[:certain]
