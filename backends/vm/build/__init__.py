"""`nyx-orch vm build`: make the kernel, initrd and root image of the guest, without privileges."""
