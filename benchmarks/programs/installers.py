"""Builds NSIS installers: empty ones for the goodware, and ones that wrap a package for the task."""

import os
import random
import tempfile
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from programs import archives, resources
from programs.pins import fetch, run, tools

_COMPRESSORS = [f"{solid}{name}" for name in ("zlib", "bzip2", "lzma") for solid in ("", "/SOLID ")]
_LANGUAGES = "English", "German", "French", "Spanish", "Russian", "SimpChinese", "PortugueseBR"
_PLUGIN_CALLS = (
    "System::Call 'kernel32::GetCurrentProcessId()i.r0'",
    "nsExec::ExecToLog 'cmd /c ver'",
    "UserInfo::GetAccountType",
    "Banner::show $(^Name)\nBanner::destroy",
    "InstallOptions::dialog $PLUGINSDIR\\options.ini",
    "StartMenu::Select $(^Name)",
    "NSISdl::download $0 $1",
    "Math::Script 'r0 = 1'",
    "AdvSplash::show 1000 600 400 -1 $PLUGINSDIR\\splash",
)


@dataclass(frozen=True)
class Options:
    target: str
    compressor: str
    interface: str  # silent, classic, MUI or MUI2
    icon: str = ""  # a stock icon's name, "own", or nothing for the default
    plugins: tuple = ()
    languages: tuple = ("English",)
    has_version: bool = False
    has_uninstaller: bool = False


def _editions():
    """The compiler and the data folder of each NSIS, oldest first. The last has the official stubs."""
    *debian, official = (archives.unpacked(pin) for pin in tools("nsis"))
    compilers = [archives.unpacked(pin) / "usr/bin/makensis" for pin in tools("makensis")]
    compilers += [official / "NSIS/bin/makensis"] * 2  # Debian's newest NSIS is of the same version
    folders = [*(each / "usr/share/nsis" for each in debian), official / "NSIS"]
    return list(zip(compilers, folders, strict=True))


def _stock_icons(edition):
    return sorted(path.name for path in (edition[1] / "Contrib/Graphics/Icons").glob("*.ico"))


def wrap(package, release, pin, folder):
    """An author keeps the same options from release to release, and may move to a newer NSIS once."""
    chance, editions = random.Random(f"nsis {package}"), _editions()
    first, last = sorted(chance.choices(range(len(editions)), k=2))
    edition = editions[first if release < chance.randrange(1, 5) else last]
    options = Options(
        target=chance.choice(["x86-unicode", "x86-unicode", "x86-ansi"]),
        compressor=chance.choice(["zlib", "/SOLID lzma", *_COMPRESSORS]),
        interface=chance.choice(["silent", "classic", "MUI", "MUI2", "MUI2"]),
        icon=chance.choice(["", "own", chance.choice(_stock_icons(editions[0]))]),
        plugins=tuple(chance.sample(_PLUGIN_CALLS, chance.randrange(4))),
        languages=_LANGUAGES[: chance.choice([1, 1, 2, 4])],
        has_version=chance.random() < 0.6,
        has_uninstaller=chance.random() < 0.7,
    )
    payload = archives.members(fetch(pin), "")
    _build(edition, options, package, pin.version, payload, folder / f"{package}-setup.exe")


def goodware(folder):
    """Every stub of every NSIS. The interfaces, stock icons, plug-ins and languages take turns."""
    for number, edition in enumerate(_editions()):
        targets = sorted(path.name for path in (edition[1] / "Plugins").iterdir())
        icons = _stock_icons(edition)
        variants = product(targets, _COMPRESSORS, ["classic", "MUI2", "MUI", "silent"])
        for index, (target, compressor, interface) in enumerate(variants):
            is_full = interface.startswith("MUI")
            options = Options(
                target,
                compressor,
                interface,
                icon="" if interface == "MUI2" else icons[(index * 3 // 4 + 9 * number) % len(icons)],
                plugins=_PLUGIN_CALLS if interface == "MUI2" else (),
                languages=_LANGUAGES if interface == "MUI" else _LANGUAGES[:1],
                has_version=is_full,
                has_uninstaller=is_full,
            )
            _build(edition, options, "Example", "1.0", {}, folder / f"empty-{number}-{index}.exe")


def _build(edition, options, package, version, payload, out):
    compiler, data = edition
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in payload.items():
            path = Path(scratch, "payload", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        Path(scratch, "own").write_bytes(resources.own_icon(package))
        script = "\n".join(_script(options, package, version, sorted(payload)))
        Path(scratch, "setup.nsi").write_text(f'OutFile "{out}"\n{script}\n', "utf-8")
        run(compiler, "-NOCONFIG", "-V1", Path(scratch, "setup.nsi"), env=os.environ | {"NSISDIR": str(data)})


def _script(options, package, version, paths):
    yield f"Target {options.target}\nSetCompressor {options.compressor}\nSetDateSave off"
    yield f'Name "{package} {version}"'
    yield f'InstallDir "$PROGRAMFILES\\{package}"'
    if options.has_version:
        yield "VIProductVersion 1.0.0.0"
        for key, text in resources.version_strings(package, version).items():
            yield f'VIAddVersionKey {key} "{text}"'
    yield from _interface(options)
    yield 'Section "Program"'
    for path in paths:
        yield f'SetOutPath "$INSTDIR/{path.rpartition("/")[0]}"'.replace("/", "\\")
        yield f'File "payload/{path}"'
    yield from options.plugins
    if options.has_uninstaller:
        key = f'HKLM "Software\\Microsoft\\Windows\\CurrentVersion\\Uninstall\\{package}"'
        yield f'WriteRegStr {key} DisplayName "{package}"\nWriteRegStr {key} DisplayVersion "{version}"'
        yield f'WriteRegStr {key} UninstallString "$INSTDIR\\uninstall.exe"'
        yield f'CreateShortcut "$SMPROGRAMS\\{package}.lnk" "$INSTDIR"'
        yield 'WriteUninstaller "$INSTDIR\\uninstall.exe"\nSectionEnd'
        yield f'Section Uninstall\nRMDir /r "$INSTDIR"\nDeleteRegKey {key}'
    yield "SectionEnd"


def _interface(options):
    icon = options.icon if options.icon == "own" else f"${{NSISDIR}}/Contrib/Graphics/Icons/{options.icon}"
    if options.interface.startswith("MUI"):
        yield f"!include {options.interface}.nsh"
        if options.icon:
            yield f'!define MUI_ICON "{icon}"'
        pages = [f"PAGE_{each}" for each in ("WELCOME", "COMPONENTS", "DIRECTORY", "INSTFILES", "FINISH")]
        pages += ["UNPAGE_CONFIRM", "UNPAGE_INSTFILES"] * options.has_uninstaller
        yield from (f"!insertmacro MUI_{page}" for page in pages)
        yield from (f"!insertmacro MUI_LANGUAGE {language}" for language in options.languages)
        if len(options.languages) > 1:
            yield "Function .onInit\n!insertmacro MUI_LANGDLL_DISPLAY\nFunctionEnd"
    else:
        if options.icon:
            yield f'Icon "{icon}"'
        yield "SilentInstall silent" if options.interface == "silent" else "Page directory\nPage instfiles"
