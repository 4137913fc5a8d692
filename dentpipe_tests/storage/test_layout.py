import re
from pathlib import Path

import dentpipe

HOME_PATH_JOIN = re.compile(r"home\.(root|(?!inbox)\w+_directory) / ")


def test_only_storage_builds_paths_in_the_home():
    package_directory = Path(dentpipe.__file__).parent
    modules = [
        path.relative_to(package_directory)
        for path in package_directory.rglob("*.py")
        if HOME_PATH_JOIN.search(path.read_text())
    ]
    assert {module.parts[0] for module in modules} == {"storage"}
