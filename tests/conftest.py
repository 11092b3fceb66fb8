import os
import tempfile

from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The developer's own settings and tuning logs must not reach the tests.
_no_logs = tempfile.TemporaryDirectory()
os.environ["TVMKERN_LOGS"] = _no_logs.name
os.environ.pop("TVMKERN_ISA", None)
os.environ.pop("TVMKERN_METHOD", None)
