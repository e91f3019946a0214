"""The host side of the learner and the picker: it reads their input, pads it, and walks large pools."""
