"""The environment that compilers and build steps run in: a short allow-list of the caller's."""

import os
import re

from tsipkg import progress
from tsipkg.toolchain.record import Origin

# What tools need to reach the network and the user's own folders; none of it shapes a binary.
_KEPT = re.compile(
    r"HOME|USER|LOGNAME|PATH|TMPDIR|XDG_\w+|SSH_AUTH_SOCK|NETRC|(?i:\w+_proxy)"
    r"|SSL_CERT_\w+|\w+_CA_BUNDLE|GIT_(SSL|SSH|ASKPASS|CONFIG)\w*|(PIP|DISTCC)_\w+"
    r"|GO(PROXY|NOPROXY|PRIVATE|SUMDB|NOSUMDB|INSECURE|AUTH|PATH|MODCACHE)"
    r"|\w*LICENSE_FILE"
)
_STRAY = re.compile(
    r"CC|CXX|AR|AS|LD|(C|CXX|CPP|LD|ASM)FLAGS|CPATH|C(PLUS)?_INCLUDE_PATH|LIBRARY_PATH"
    r"|LD_RUN_PATH|GCC_EXEC_PREFIX|COMPILER_PATH|CMAKE_\w+|PKG_CONFIG_PATH"
    r"|GO(OS|ARCH|FLAGS|AMD64|ARM64|ROOT)"
)


def base_environment(origin: Origin) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if _KEPT.fullmatch(name)}
    # A site's compiler often comes from `module load`, and finds its own libraries this way.
    if origin != "locked" and "LD_LIBRARY_PATH" in os.environ:
        kept["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"]
    return {"PATH": os.defpath} | kept | {"LC_ALL": "C", "TZ": "UTC"}


def announce_ignored(origin: Origin) -> None:
    used = {"CC", "CXX"} if origin == "system" else set()
    stray = [name for name, value in os.environ.items() if value and _STRAY.fullmatch(name)]
    if ignored := sorted(set(stray) - used):
        progress.warn(
            f"ignoring {', '.join(ignored)} from the environment. "
            "Put flags and options in the recipe, and choose a compiler with --toolchain."
        )
