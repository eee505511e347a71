"""GAN, ALI, their base class, and their stored formats."""
