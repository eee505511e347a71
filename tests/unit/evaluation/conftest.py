from feature_fixtures import download_requests, features_only, rng, without_networks

__all__ = ["download_requests", "features_only", "rng", "without_networks"]
