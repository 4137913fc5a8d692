import shutil
from itertools import count, islice

import pytest
from PIL import Image

from dentpipe.ingestion.schemes import write_fdi_names
from dentpipe.lifecycle import inference
from dentpipe.simulation.patient import simulate_patient
from dentpipe.storage.home import Home


@pytest.fixture(autouse=True)
def limit_timed_scans(monkeypatch):
    monkeypatch.setattr(inference, "MAX_TIMED_SCANS", 1)


@pytest.fixture(scope="package")
def simulated_patients():
    """Three simulated patients with caries, from one scanner, each with their panoramic."""
    patients = (simulate_patient(seed, scanner=9) for seed in count(80_000))
    pairs = ((patient, patient.render_panoramic()) for patient in patients)
    return list(islice((pair for pair in pairs if pair[1].caries.sum() > 500), 3))


@pytest.fixture(scope="package")
def labelled_home(simulated_patients, cli, tmp_path_factory):
    """A processed cohort of X-rays. Tests must not modify it.

    For speed, the six train and validation patients are different crops of one panoramic. The two test
    patients have other panoramics, and one of them has two scans.
    """
    directory = tmp_path_factory.mktemp("zzcanary")
    plan = [(0, f"T{number}", "train") for number in range(5)]
    plan += [(0, "V", "validation"), (1, "A", "test"), (1, "A", "test"), (2, "B", "test")]
    manifest = ["file,patient,split"]
    for number, (index, patient, split) in enumerate(plan):
        panoramic = simulated_patients[index][1]
        layers = {"images": panoramic.scan.pixels, "teeth": panoramic.teeth, "masks": panoramic.caries}
        for name, pixels in layers.items():
            (directory / name).mkdir(exist_ok=True)
            Image.fromarray(pixels[::2, 3 * number :: 2]).save(directory / name / f"zzcanary-{number}.png")
        manifest.append(f"images/zzcanary-{number}.png,zzcanary-{patient},{split}")
    (directory / "manifest.csv").write_text("\n".join(manifest))
    write_fdi_names(directory)
    root = tmp_path_factory.mktemp("labelled") / "home"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DENTPIPE_HOME", str(root))
        assert cli("run", directory, "--cohort", "north", "--json").json["processed"] == 8
    return root


@pytest.fixture
def home(labelled_home, tmp_path, monkeypatch):
    """A copy of that home, as DENTPIPE_HOME."""
    root = shutil.copytree(labelled_home, tmp_path / "home")
    monkeypatch.setenv("DENTPIPE_HOME", str(root))
    yield Home.open()
    shutil.rmtree(root)


@pytest.fixture
def watch_results():
    """`watch_results(home)` returns a function that lists the steps of the results written since."""

    def snapshot_results(home):
        return {(path, path.stat().st_mtime_ns) for path in home.patients_directory.glob("*/*/*/result.json")}

    def start_watching(home):
        before = snapshot_results(home)
        return lambda: sorted(path.parent.name.split("-")[0] for path, _ in snapshot_results(home) - before)

    return start_watching
