from feature_fixtures import download_requests, features_only

__all__ = ["download_requests", "features_only"]
