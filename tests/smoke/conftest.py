from tests.smoke.bundles import compiled
from tests.sshd import sshd

__all__ = ["compiled", "sshd"]
