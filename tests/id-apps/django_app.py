"""Posts by slug, as Django REST framework's quickstart would have them."""

import os

import django
from django.conf import settings

settings.configure(
    ALLOWED_HOSTS=["*"],
    SECRET_KEY="test",
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=["rest_framework"],
    REST_FRAMEWORK={"UNAUTHENTICATED_USER": None, "DEFAULT_AUTHENTICATION_CLASSES": []},
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": os.environ["PGDATABASE"],
            "CONN_MAX_AGE": None,
        }
    },
)
django.setup()

from django.core.wsgi import get_wsgi_application
from django.db import models
from django.urls import include, path
from rest_framework import routers, serializers, viewsets


class Post(models.Model):
    slug = models.SlugField(unique=True)

    class Meta:
        app_label = "blog"
        db_table = "posts"


class PostSerializer(serializers.ModelSerializer):
    class Meta:
        model = Post
        fields = ("id", "slug")


class PostViewSet(viewsets.ModelViewSet):
    queryset = Post.objects.all()
    serializer_class = PostSerializer
    lookup_field = "slug"


router = routers.SimpleRouter()
router.register("posts", PostViewSet)
urlpatterns = [path("api/", include(router.urls))]
application = get_wsgi_application()
