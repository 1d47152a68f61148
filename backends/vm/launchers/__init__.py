"""How each VMM is told to boot the guest. Imported only once its program is known to be there."""
