"""Save the samples of one sentence, spoken by a Piper voice with no noise."""

import sys

import numpy as np
from piper import PiperVoice, SynthesisConfig

quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
chunks = PiperVoice.load(sys.argv[1]).synthesize("A small runtime speaks with the same voice.", quiet)
np.save(sys.argv[2], np.concatenate([chunk.audio_int16_array for chunk in chunks]))
