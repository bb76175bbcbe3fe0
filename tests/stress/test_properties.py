from pathlib import Path

from support import processes


def test_random_models_in_a_process_with_a_device_thread():
    path = Path(__file__).with_name("random_models.py")
    done = processes.python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", path)
    assert "2 passed" in done.stdout


def test_a_short_soak():
    done = processes.python(Path(__file__).with_name("soak.py"), "--quick")
    assert done.stdout.count("ok") == 10
