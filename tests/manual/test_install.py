import subprocess
import sys
import sysconfig

from tests.support.runs import ROOT, run


def test_the_wheel_holds_all_that_a_run_needs_in_any_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", "--no-deps", wheel], check=True)
    # This lends the dependencies and not the checkout, since .pth files are not read in a folder added this way.
    (next(venv.glob("lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))

    ended = run([venv / "bin/loadgen", "run", "--mcp-rate", 20, "-t", "1s"], tmp_path)
    assert ended.code == 0, ended.text
    assert ended.summary["steps"][0]["ok"] == 20
    assert "delayed_result" in (ended.folder / "report.html").read_text()
    assert str(venv) in run([venv / "bin/python", "-c", "import loadgen; print(loadgen.__file__)"], tmp_path).out
