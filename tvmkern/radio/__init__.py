"""Real channels and real files: 3GPP fading, ray-traced snapshots, recordings and plots."""

from tvmkern.radio.paths import FILTER_DELAY, taps_from_paths
from tvmkern.radio.plots import plot
from tvmkern.radio.profiles import PROFILES, Profile, read_profile
from tvmkern.radio.samples.formats import open_recording
from tvmkern.radio.samples.recording import Recording
from tvmkern.radio.snapshots import Snapshots
from tvmkern.radio.tapfiles.read import read_snapshots, read_taps
from tvmkern.radio.taps import Taps
from tvmkern.radio.tdl import TDL
from tvmkern.radio.transfer import Report, apply

__all__ = [
    "FILTER_DELAY",
    "PROFILES",
    "TDL",
    "Profile",
    "Recording",
    "Report",
    "Snapshots",
    "Taps",
    "apply",
    "open_recording",
    "plot",
    "read_profile",
    "read_snapshots",
    "read_taps",
    "taps_from_paths",
]
