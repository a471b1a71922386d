"""Cross-compiles gofmt, which is mostly Go's runtime, for the versions and CPUs that few packages have."""

import os
import tempfile

from programs import archives
from programs.pins import run, tools


def goodware(folder):
    for version in dict.fromkeys(pin.version for pin in tools("go")):
        pins = [pin for pin in tools("go") if pin.version == version]
        root = next(archives.unpacked(*pins).glob("**/pkg/tool")).parents[1]
        for program in *root.glob("bin/*"), *root.glob("pkg/tool/*/*"):
            program.chmod(0o755)  # wheels are unpacked without their permissions
        # The goodware has the official 64-bit builds of the newer versions.
        for cpu in ("386", "amd64") if pins[0].registry == "debian" else ("386",):
            with tempfile.TemporaryDirectory() as cache:
                settings = {"GOOS": "windows", "GOARCH": cpu, "GOROOT": str(root), "GOCACHE": cache}
                offline = {"GOTOOLCHAIN": "local", "GOPROXY": "off"}
                command = root / "bin/go", "build", "-trimpath", "-o", folder / f"gofmt-{version}-{cpu}.exe"
                run(*command, "cmd/gofmt", cwd=cache, env=os.environ | settings | offline)
