"""An upper level that plans over landmarks."""
