//! What this host is and has: description, interfaces, topology and resources.
