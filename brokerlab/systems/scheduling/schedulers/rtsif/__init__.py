"""RTSIF (Refaat and Mead): real-time tasks on mist, fog and cloud."""
