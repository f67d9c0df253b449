"""From a recipe to answers from the installed service, with real programs and real clients."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import ollama
import pytest

from tests.install.boards import HERE, free_port
from tests.projects import checkout, tsipkg
from tsipkg.smoke.machine import python_for
from tsirt.hub import resolve_model

pytestmark = pytest.mark.full

TARGET = "posix" if HERE == "x86_64" else "fpga"
QUESTION = "Where is Amazon river?"


@pytest.fixture(scope="module")
def smollm2():
    return resolve_model("HuggingFaceTB/SmolLM2-135M-Instruct")


def ollama_command(program, home, port, *words):
    done = subprocess.run(
        [program, *words],
        env={"HOME": str(home), "OLLAMA_HOST": f"127.0.0.1:{port}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_real_ollama_installs_and_generates_four_tokens(tool, board, tmp_path, smollm2):
    conda, port = tool("ollama"), free_port()
    recipe = f"""
        extends: linux
        name: ollama
        version: 1.0
        bundle:
          layout: service
          files: ["{conda}/bin/ollama", {{from: "{conda}/lib/ollama", to: lib/}}]
          service:
            command: ollama serve
            port: {port}
            environment: {{OLLAMA_HOST: "127.0.0.1:${{port}}", OLLAMA_NO_CLOUD: "1"}}
        smoke: {{service: {{api: ollama}}}}
    """
    project = checkout(tmp_path / "project", {"tsipkg.yaml": recipe})
    tsipkg(project, "release", "--target", TARGET, "--model", smollm2)
    board.install(project / "dist/tsi-ollama-install.sh")

    (tmp_path / "Modelfile").write_text(f"FROM {smollm2}\n")
    program = board.prefix / "bin/ollama"
    ollama_command(program, tmp_path, port, "create", "smol", "-f", tmp_path / "Modelfile")
    client = ollama.Client(f"127.0.0.1:{port}", timeout=600, trust_env=False)
    options = {"temperature": 0, "num_predict": 4, "num_ctx": 256}
    answer = client.generate("smol", "The capital of France is", raw=True, options=options)
    assert answer.eval_count == 4
    assert answer.response.startswith(" Paris")
    log = (board.folder / "systemd/ollama.service.log").read_text()
    assert f"loaded CPU backend from {board.prefix}/lib/tsi-ollama/" in log
    assert str(conda) not in log
    assert list((board.prefix / "var/lib/ollama/.ollama/models/blobs").iterdir())


def test_reference_service_from_release_to_two_clients(tool, board, tmp_path, smollm2):
    port = free_port()
    recipe = f"extends: reference-service\nbundle: {{service: {{port: {port}}}}}\n"
    project = checkout(tmp_path / "project", {"tsipkg.yaml": recipe})
    tsipkg(project, "release", "--target", TARGET)
    tsipkg(project, "publish", "--target", TARGET, "--to", tmp_path / "out")
    board.env["SERVICE_PATH"] = f"{python_for(HERE).parent}:{board.bin}"
    said = board.install(tmp_path / "out/reference-service-latest/tsi-reference-service-install.sh")
    assert f"answers at http://127.0.0.1:{port}/" in said
    assert "every interface" not in said
    assert "kernels passed" in board.run("txe-selftest")

    (board.prefix / "var/lib/reference-service/models/smol.gguf").symlink_to(smollm2)
    client = ollama.Client(f"127.0.0.1:{port}", timeout=600, trust_env=False)
    messages = [{"role": "user", "content": QUESTION}]
    abandoned = client.chat("smol", messages, stream=True)
    assert not next(abandoned).done
    abandoned.close()
    program = tool("ollama") / "bin/ollama"
    with ThreadPoolExecutor() as pool:
        command = pool.submit(ollama_command, program, tmp_path, port, "run", "smol", QUESTION)
        answer = client.chat("smol", messages, options={"temperature": 0, "num_predict": 24})
    assert "Amazon" in answer.message.content
    # The command has no flag for a seed, so its words vary.
    assert command.result().strip()
