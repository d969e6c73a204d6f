"""The part of a hunt that needs torch: it draws models, and proposes smaller ones."""
