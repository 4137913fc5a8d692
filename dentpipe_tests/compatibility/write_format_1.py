"""Write `format-1.tar.xz`: a home made by dentpipe at commit 088abf0, its sources, and `expected.json`.

The script imports that commit's modules, so run it in that commit's environment, with Python 3.11:

    mkdir /tmp/release && git archive 088abf0 | tar --extract --directory /tmp/release
    python3.11 -m venv /tmp/release/.venv
    /tmp/release/.venv/bin/pip install --constraint /tmp/release/constraints.txt /tmp/release
    /tmp/release/.venv/bin/python dentpipe_tests/compatibility/write_format_1.py

To keep the archive small, the scans and previews are downsampled, and each weights file is a stub: the
release's tensor names and shapes, with a repeating pattern. The stored predictions are from the real weights.
"""

import io
import json
import os
import shutil
import sys
import tarfile
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path

import numpy as np
import pydicom
import torch
from dentpipe.intake.schemes import write_fdi_names
from dentpipe.store.backlog import survey
from dentpipe.store.champions import read_champions
from dentpipe.store.home import Home
from dentpipe.store.results import Step
from dentpipe.store.reviews import Verdict, put_review
from PIL import Image
from safetensors.torch import load_file, save_file

from dentpipe import shipped, warehouse
from dentpipe.cli.main import main
from dentpipe.imaging.dicom.write import with_pixels, xray_image
from dentpipe.imaging.radiograph import Radiograph
from dentpipe.imaging.volume import Volume
from dentpipe.imaging.write import write_nifti
from dentpipe.networks import bundle
from dentpipe.simulation.patient import simulate_patient

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")
ROOT = Path("/tmp/dentpipe-format-1")
"""Fixed, because the identity store and MLflow record absolute paths."""
SOURCES, PRETRAINED = ROOT / "sources", shipped.STARTERS
PATIENT_IDS = ("TRAIN", "VALIDATION", "TEST-1", "TEST-2", "DICOM")


def save_stub_weights(state, path, seed=1):
    rng = np.random.default_rng(seed)
    weight_pattern, stub_weights = torch.from_numpy(rng.normal(size=61)), {}
    for name, tensor in state.items():
        if tensor.ndim > 1:
            weight_values = weight_pattern.repeat(tensor.numel() // len(weight_pattern) + 1)[: tensor.numel()]
            stub_weights[name] = (
                (0.1 * weight_values / tensor[0].numel() ** 0.5).reshape(tensor.shape).to(tensor.dtype)
            )
        elif name.endswith("bias") and state[name.removesuffix("bias") + "weight"].ndim > 1:
            stub_weights[name] = torch.full_like(tensor, -8)  # Negative logits: a stub detects nothing.
        else:
            stub_weights[name] = torch.full_like(tensor, name.endswith(("weight", "running_var")))
    save_file(stub_weights, path)


def install_stub_models():
    """Make the release register and save stubs, but load the real weights of the same model."""
    from dentpipe.registry import registry

    registry.STARTERS = shutil.copytree(
        PRETRAINED, ROOT / "stubs", ignore=shutil.ignore_patterns("*.py", "__pycache__")
    )
    for path in registry.STARTERS.glob(f"*/{bundle.WEIGHTS}"):
        save_stub_weights(load_file(path), path, seed=0)
        config = bundle.read_config(path.parent) | {"trained_on": []}
        path.with_name(bundle.CONFIG).write_text(json.dumps(config))
    bundle.save_file = save_stub_weights
    bundle.load_file = lambda path: load_file(
        PRETRAINED / bundle.read_config(path.parent)["model"] / path.name
    )


def write_sources():
    for name in ("images", "labels", "teeth", "masks"):
        (SOURCES / name).mkdir(parents=True)
    patients = (simulate_patient(seed, scanner=9) for seed in count(80_000))
    patient, panoramic = next(
        (candidate, xray) for candidate in patients if (xray := candidate.panoramic()).caries.sum() > 500
    )
    manifest = ["file,patient,split", "images/cbct.nii.gz,TEST-1,test"]
    patient_splits = {"TRAIN": "train", "VALIDATION": "validation", "TEST-1": "test", "TEST-2": "test"}
    pixels = panoramic.scan.pixels // 16 * 16
    for index, (patient_id, split) in enumerate((patient_splits | {"ERASED": "train"}).items()):
        for name, array in {"images": pixels, "teeth": panoramic.teeth, "masks": panoramic.caries}.items():
            Image.fromarray(array[::3, 3 * index :: 3]).save(SOURCES / name / f"xray-{index}.png")
        manifest.append(f"images/xray-{index}.png,{patient_id},{split}")
    (SOURCES / "manifest.csv").write_text("\n".join(manifest))
    write_fdi_names(SOURCES)

    affine = patient.scan.affine @ np.diag([2, 2, 2, 1])
    voxels = (patient.scan.voxels[::2, ::2, ::2] // 256 * 256).astype(np.int16)
    write_nifti(Volume(voxels, affine), SOURCES / "images" / "cbct.nii.gz")
    write_nifti(Volume(patient.labels.voxels[::2, ::2, ::2], affine), SOURCES / "labels" / "cbct.nii.gz")

    pixels = np.ascontiguousarray(pixels[::3, 15::3])
    dataset = with_pixels(
        xray_image(Radiograph(pixels, intraoral=False), {"PatientID": "DICOM"}, "1"), pixels
    )
    dataset.save_as(SOURCES / "images" / "xray.dcm", enforce_file_format=True)

    (SOURCES / "images" / "truncated.png").write_bytes(
        (SOURCES / "images" / "xray-0.png").read_bytes()[:9000]
    )
    noise = np.random.default_rng(0).integers(0, 2, (300, 540), dtype=np.uint8) * 255
    Image.fromarray(noise).save(SOURCES / "images" / "noise.png")


def run_command(*arguments):
    sys.argv = ["dentpipe", *map(str, arguments), "--json"]
    with redirect_stdout(io.StringIO()) as output:
        try:
            main()
        except SystemExit as exit_request:
            assert not exit_request.code, f"{arguments} exited with {exit_request.code}"
    return json.loads(output.getvalue())


def write_review(home):
    """Remove the number of one tooth in the X-ray of the patient TRAIN."""
    (match,) = run_command("lookup", "TRAIN")["matches"]
    statuses = survey(home, read_champions(home)).scans
    (status,) = [status for status in statuses if status.scan.record.patient == match["pseudonym"]]
    tooth = next(tooth for tooth in status.results[Step.TEETH].summary()["teeth"] if tooth["fdi"])
    key, corrected_numbers = status.results[Step.QUALITY].key, {tooth["label"]: None}
    put_review(
        status, Verdict.CORRECTED, result_key=key, numbers=corrected_numbers, note="Unsure", reviewer="Ada"
    )


def write_home():
    home = Home.open()
    run_command("run", SOURCES, "--cohort", "north")
    write_review(home)
    run_command("forget", "ERASED")
    version = run_command("train", "caries", "--steps", 1)["version"]
    run_command("evaluate", "caries")
    run_command("promote", "caries", version, "--force", "--reason", "A trial", "--by", "Ada")
    run_command("rollback", "caries", "--by", "Ada")
    run_command("run")
    return home


def describe_home(home):
    with warehouse.connect(home) as connection:
        tables = {
            name: [
                json.loads(row) for (row,) in connection.sql(f"select to_json(t) from {name} t").fetchall()
            ]
            for (name,) in connection.sql("show tables").fetchall()
        }
    run_command("export", "--out", ROOT / "export", "--format", "seg")
    return {
        "tables": tables,
        "lookups": {patient_id: run_command("lookup", patient_id) for patient_id in PATIENT_IDS},
        "export_uids": {
            str(path.relative_to(ROOT / "export")): pydicom.dcmread(path).SOPInstanceUID
            for path in (ROOT / "export").rglob("*.dcm")
        },
    }


def filter_member(member):
    """Omit logs, and dbt's parse caches, which hold paths of the installation."""
    if member.name == "home/logs" or member.name.startswith(("home/dbt/target", "home/dbt/manifest")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive():
    for path in [*ROOT.glob("home/patients/*/*/*/overview.png"), *ROOT.glob("home/mlflow/**/*.png")]:
        Image.open(path).reduce(8).save(path)
    with tarfile.open(ARCHIVE, "w:xz", preset=9) as archive:
        for name in ("expected.json", "sources", "home"):
            archive.add(ROOT / name, name, filter=filter_member)


if __name__ == "__main__":
    ROOT.mkdir()
    os.environ |= {"DENTPIPE_HOME": str(ROOT / "home"), "LOGNAME": "ada", "USER": "ada"}
    install_stub_models()
    write_sources()
    (ROOT / "expected.json").write_text(json.dumps(describe_home(write_home())))
    write_archive()
    shutil.rmtree(ROOT)
